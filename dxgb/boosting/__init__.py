"""What a rank runs, and the model files that go in and come out."""
