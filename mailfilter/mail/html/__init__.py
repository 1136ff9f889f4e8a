"""What a recipient sees of an HTML part, by the CSS cascade for a desktop screen."""

from mailfilter.mail.html.renderer import Page, Renderer

__all__ = ["Page", "Renderer"]
