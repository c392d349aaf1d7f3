"""Images, videos and labelled data sets."""
