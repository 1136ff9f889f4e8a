from mailfilter.cli.list_edits import create_list_command
from mailfilter.core.list_entries import ListKind

block_command = create_list_command(ListKind.BLOCK, "Always treat mail from ENTRY as spam.")
