"""Long runs that kill real processes at random moments."""
