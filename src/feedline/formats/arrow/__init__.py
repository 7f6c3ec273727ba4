"""What the formats that are read through Arrow share."""
