# People who were deleted. With cause "scope" they only left the source's filter or branches.
select(.op == "delete" and .cause != "scope" and .cause != "history")
| select(any(.changes.objectClass.delete[]?; ascii_downcase | endswith("person")))
| {left: .dn, time: (.time // .captured_at), actor}
