"""Imported before `warm` if any job sends notices: 0.25 s that each of its runs would pay."""

import apprise

apprise.Apprise().add("json://localhost")  # which loads its plugins, and sends nothing
