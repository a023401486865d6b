"""What a connector may use: HTTP, JSON fields, webhook signatures, and the handling of rejections and odd rows."""
