"""The dashboard: its routes, and the page that calls them."""
