"""The home's end of a link: its sessions, their wants and their loans."""
