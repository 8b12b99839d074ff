"""New data against a fit. A figure is drift if it is past its limit, and is more than sampling would explain."""
