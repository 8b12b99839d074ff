"""Files to files: listing, formats, the batch job and its commit. Stays in Arrow, never pandas."""
