import numpy as np
import pytest

from isowatch.pgt.data import Spectra
from isowatch.pgt.model import fit_model
from isowatch.pgt.spectra import Acquisition
from isowatch.simulate.pgt import Setup, calibration_fields, simulate_spectra


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture(scope="session")
def static_spectra():
    rng = np.random.default_rng(1)
    return Spectra.join([simulate_spectra(Setup(), field, rng) for field in calibration_fields()])


@pytest.fixture(scope="session")
def model(static_spectra):
    """The default estimator at 227 MeV."""
    return fit_model(static_spectra[static_spectra.spots.beam_energy_mev == 227], Acquisition())[0]
