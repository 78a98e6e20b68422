"""What a job leaves behind: its summary, its folder, and its store of finished units."""
