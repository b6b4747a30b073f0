"""What the groups of commands share. No command is defined here."""
