"""From other tools' files to a `Detector`. No code in a file is run."""
