"""Drawing labelled lines of text that look like photographs."""
