"""Where units run: in this process, or on Ray's actors. No other package imports Ray."""
