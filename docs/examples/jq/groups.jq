# Members who were added to a group or removed from one, less those who were only renamed.
select(.cause | IN("snapshot", "republish", "history", "scope") | not)
| {group: .dn, time: (.time // .captured_at), actor} as $event
| (.changes.member, .changes.uniqueMember, .changes.memberUid)
| ({added: ((.add // []) - [.renamed[]?.to])[]}, {removed: ((.delete // []) - [.renamed[]?.from])[]})
| . + $event
