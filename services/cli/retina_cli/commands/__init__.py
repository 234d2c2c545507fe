"""One module for each command. `add_command` adds its parser; heavy imports wait until the command runs."""
