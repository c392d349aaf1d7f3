"""The Brian2 reference. It shares no arithmetic with the engines, only the network's numbers."""
