"""Looking at data: profiles, suggested recipes, drift, and the page that shows them."""
