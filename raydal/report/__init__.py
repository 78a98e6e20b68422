"""Pictures of a finished run. It only draws."""
