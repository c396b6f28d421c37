from intarsia.importers.rules import Rules

RULES = Rules()
