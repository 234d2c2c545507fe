"""Print the data dictionary: python docs/dictionary.py > docs/dictionary.md"""

from retina_core.biomarkers.catalogue import CATALOGUE

print("# Data dictionary\n")
print("Written by `docs/dictionary.py` from the catalogue. [Biomarkers](biomarkers.md) gives the methods.")
print("A name marked † has a twin ending in `_px`, in pixels of the input.\n")
print("| Name | Unit | Definition | Region | Source |\n|---|---|---|---|---|")
for name, entry in CATALOGUE.items():
    if not name.endswith("_px"):
        mark = " †" if f"{name}_px" in CATALOGUE else ""
        print(f"| `{name}`{mark} | {entry.unit} | {entry.definition} | {entry.region} | {entry.source} |")
