"""What retention has removed."""
