# People who were created.
select(.op == "add" and (.cause == "change" or .cause == "reconcile"))
| select(any(.changes.objectClass.add[]?; ascii_downcase | endswith("person")))
| {joined: .dn, time: (.time // .captured_at), actor}
