"""A plain description of a model, and which engines can fit it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from npbayes.inference.discrete.links import Links
from npbayes.inference.discrete.plan import CannotSumOut, make_plan
from npbayes.inference.discrete.sites import Kind, Site, describe_sites
from npbayes.inference.discrete.terms import Model, bind


@dataclass(frozen=True)
class ModelStructure:
    """What `inspect_model` found. It holds for the arguments inspected, and for others that differ only in data.

    Data that set the range of a discrete site, such as a binomial's total count, must not widen it. One that was made
    `for_these_data` holds for no others.

    Attributes
    ----------
    sites
        The sample sites, in the model's order.
    deterministic
        For each deterministic site, the latent sites that it reads.
    refusals
        For each of ``"gibbs"``, ``"nuts"`` and ``"svi"``, why it cannot fit the model, or None if it can.
    links
        The proofs, for further questions.
    """

    sites: Mapping[str, Site]
    deterministic: Mapping[str, tuple[str, ...]]
    refusals: Mapping[str, str | None]
    links: Links

    def names(self, kind: Kind) -> tuple[str, ...]:
        """Return the names of the sites of one kind."""
        return tuple(name for name, site in self.sites.items() if site.kind == kind)


def inspect_model(
    model: Model,
    args: Sequence[object] = (),
    kwargs: Mapping[str, object] | None = None,
    *,
    for_these_data: bool = False,
) -> ModelStructure:
    """Describe a NumPyro model without compiling it.

    Independence is proved from the operations that the model performs. Plates only name the axes.

    Parameters
    ----------
    model, args, kwargs
        The model and its arguments. Arrays may be traced, unless they set the range of a discrete latent site.
    for_these_data
        Whether the proofs may use the values of indexes, such as each row's study.
    """
    bound = bind(model, args, kwargs)
    described = describe_sites(bound)
    links = Links(bound, described, for_these_data and not any(site.subsampled for site in described.values()))
    sites = links.sites()
    reasons = {
        "gibbs": [*_unlisted(sites), *subsampling_reasons(sites), *_moving_supports(sites)],
        "nuts": [*_unlisted(sites), *subsampling_reasons(sites), *_unsummable(sites)],
        "svi": [*_unlisted(sites), *_unsummable(sites), *_biased_subsamples(sites)],
    }
    refusals = {key: next(iter(why), None) for key, why in reasons.items()}
    return ModelStructure(sites, links.deterministic(), refusals, links)


def subsampling_reasons(sites: Mapping[str, Site]) -> Iterator[str]:
    """Yield a reason for each subsampled plate that keeps a Markov chain from the posterior."""
    for site in sites.values():
        for plate in site.subsampled:
            yield f"site {site.name!r} is in the subsampled plate {plate!r}, and a Markov chain needs all the data"


def _unlisted(sites: Mapping[str, Site]) -> Iterator[str]:
    for site in sites.values():
        if site.kind == "other discrete":
            yield (
                f"the values of the discrete latent site {site.name!r} cannot be listed: its elements need a finite "
                "range of integers, known before sampling, as in a Categorical, Bernoulli or Binomial"
            )


def _moving_supports(sites: Mapping[str, Site]) -> Iterator[str]:
    for site in sites.values():
        if site.kind == "continuous" and site.support_reads:
            yield (
                f"the bounds of site {site.name!r} depend on site {site.support_reads[0]!r}; "
                "sample it on a fixed interval and rescale it"
            )


def _unsummable(sites: Mapping[str, Site]) -> Iterator[str]:
    finite = [name for name, site in sites.items() if site.kind == "finite discrete"]
    for site in sites.values():
        for name in site.support_reads:
            if site.kind == "continuous" and name in finite:
                yield f"site {name!r} cannot be summed out, because the bounds of site {site.name!r} depend on it"
    try:
        make_plan(sites, finite)
    except CannotSumOut as error:
        yield str(error)


def _biased_subsamples(sites: Mapping[str, Site]) -> Iterator[str]:
    """Find sums over a discrete site that would hold a subsample's estimate inside a logarithm."""
    for site in sites.values():
        for source in (sites[name] for name in site.reads):
            for plate in {**site.subsampled, **source.subsampled}:
                if not _is_local(source, site, plate):
                    yield (
                        f"site {source.name!r} cannot be summed out of a subsample of plate {plate!r}, because site "
                        f"{site.name!r} does not read it one element of that plate at a time"
                    )


def _is_local(source: Site, reader: Site, plate: str) -> bool:
    if plate not in source.plates or plate not in reader.plates:
        return False
    axis = source.plates.index(plate)
    followed = reader.reads[source.name][axis] == reader.plates.index(plate)
    return axis in source.parallel_axes and followed
