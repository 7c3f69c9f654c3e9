"""Small pieces that every layer needs and none owns."""
