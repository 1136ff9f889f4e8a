from mailfilter.cli.list_edits import create_list_command
from mailfilter.core.list_entries import ListKind

allow_command = create_list_command(ListKind.ALLOW, "Never treat authenticated mail from ENTRY as spam.")
