"""The checks behind `doctor` and the web console. They open connections, but send no mail."""
