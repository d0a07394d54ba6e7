"""Reading annotations and maps, padding, and replacing samples. Training and validation both read through here."""
