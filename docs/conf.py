"""Settings for the site: `sphinx-build -W docs build/site`."""

project = "jaxcart"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = project
myst_heading_anchors = 3
napoleon_use_ivar = True
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
# Public so that other layers can call them, but of no use to a user.
_PLUMBING = "depth given_tree init layout log_probabilities pilot pool relative_scales schedule"
_PLUMBING += " sites target set_predict_request set_score_request"
autodoc_default_options = {"members": True, "exclude-members": ",".join(_PLUMBING.split())}
