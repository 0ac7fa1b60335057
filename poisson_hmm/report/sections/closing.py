"""The closing sections of a report: its data files and provenance."""

from poisson_hmm.report import display as show
from poisson_hmm.report.data_files import list_study_files
from poisson_hmm.report.study import Study


def files(study: Study) -> None:
    """Display the list of data files. Outside a report build there are none."""
    if study.in_report:
        items = (
            f"- `{name}`: {description}." for name, description in list_study_files(study).items()
        )
        show.text("# The files beside this report\n\n" + "\n".join(items))


def reproducibility(study: Study) -> None:
    """Display the seed, settings, data checksum and package versions."""
    provenance = study.provenance
    versions = ", ".join(f"{name} {version}" for name, version in provenance["versions"].items())
    show.text(
        f"The seed is {provenance['seed']}, and the settings are "
        f"{show.plain(provenance['settings'] or 'the defaults')}. The SHA-256 checksum of the "
        f"counts is `{provenance['checksum']}`. The software is {versions}."
    )
