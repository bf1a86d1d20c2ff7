"""From the files in a home to typed, frozen settings. Every problem names its file and line."""
