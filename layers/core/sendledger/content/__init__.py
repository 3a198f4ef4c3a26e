"""What a message says and to whom: templates, addresses and attachments."""
