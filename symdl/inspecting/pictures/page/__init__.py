"""The HTML, CSS and JavaScript of the page that `explain` writes."""
