"""Where this machine holds labels, so that they can be hidden from an agent."""
