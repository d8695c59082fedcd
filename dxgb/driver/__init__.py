"""What runs in the client's process: it plans a run, makes its attempts and keeps the finished rounds."""
