"""The integer network, which is the single truth: its proof, schedules, work and file."""
