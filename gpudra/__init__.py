"""The composition root and the command line. The commands are the interface; these modules are private."""
