"""The commands, in a folder for each thing that users do."""
