"""The functions of the `flash_attn` package, so that code written for it needs only this import."""
