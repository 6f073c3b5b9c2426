"""`gatorpy info`: what a capture holds."""
