import h5py
import imagecodecs
import numpy as np
import pytest
import scipy.io
import tifffile
from astropy.io import fits
from PIL import Image

from bpnp_cuda import psf

KERNEL = np.array([[0, 5, 2, 0], [1, 9, 30, 4], [0, 3, 8, 2]], np.uint8)
EXPECTED = KERNEL / KERNEL.sum()


def save_v73(path, values):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["k"] = values.T


SAVERS = {
    "k.png": lambda path, k: Image.fromarray(k).save(path),
    "rgba.PNG": lambda path, k: Image.fromarray(k).convert("RGBA").save(path),
    "deep.png": lambda path, k: imagecodecs.imwrite(path, k * np.uint16(2000)),
    "k.tif": lambda path, k: tifffile.imwrite(path, k * np.uint16(2000)),
    "k.npy": np.save,
    "k.fits": lambda path, k: fits.writeto(path, k.astype("f4")),
    "k.txt": np.savetxt,
    "k.mat": lambda path, k: scipy.io.savemat(path, {"k": k, "sigma": 2.0, "note": "text"}),
    "struct.mat": lambda path, k: scipy.io.savemat(path, {"s": {"k": k, "n": 3}}),
    "v73.mat": save_v73,
}


@pytest.mark.parametrize("name", SAVERS)
def test_every_format_gives_the_same_psf(tmp_path, name):
    SAVERS[name](tmp_path / name, KERNEL)
    loaded = psf.load(tmp_path / name)
    assert loaded.dtype == np.float64 and loaded.shape == KERNEL.shape and np.allclose(loaded, EXPECTED)


def test_channels_come_first(tmp_path):
    channels = np.stack([KERNEL, KERNEL[::-1], KERNEL[:, ::-1]], -1)
    Image.fromarray(channels).save(tmp_path / "k.png")
    scipy.io.savemat(tmp_path / "k.mat", {"k": channels})
    for name in ("k.png", "k.mat"):
        assert np.allclose(psf.load(tmp_path / name), np.moveaxis(channels, 2, 0) / KERNEL.sum())


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff0,5,2,0\r\n1,9,30,4\r\n0,3,8,2\r\n,,,\r\n",
        "0;0,5;0,2;0\n0,1;0,9;3;0,4\n0;0,3;0,8;0,2",
        "0\t0,5\t0,2\t0\t\n0,1\t0,9\t3\t0,4\t\n0\t0,3\t0,8\t0,2\t\n",
        "0 0,5 0,2 0\n0,1 0,9 3 0,4\n0 0,3 0,8 0,2",
        "# made by hand, 2 µm\n\n  0  5e0 2 0\n  1  9  30 4 # peak\n  0  3 8 2\n",
        'PSF of lens 3; green\na,b,c,d\n"0","5","2","0"\n1, 9, 30, 4\n0,3,8,2\n',
        ",0,1,2,3\n0,0,5,2,0\n1,1,9,30,4\n2,0,3,8,2\n",
        "0,1,2,3\n0,.5,.2,0\n.1,.9,3,.4\n0,.3,.8,.2\n",
        " ,X0,X1,X2,X3\n1,0,5,2,0\n2,1,9,30,4\n3,0,3,8,2\n",
        "[0 5 2 0;\n1 9 30 4;\n0 3 8 2]",
        "[[0, 5, 2, 0],\n [1, 9, 30, 4],\n [0, 3, 8, 2]]",
    ],
)
def test_text_as_people_save_it(tmp_path, text):
    (tmp_path / "k.csv").write_bytes(text.encode())
    assert np.allclose(psf.load(tmp_path / "k.csv"), EXPECTED)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"words only", "no rows of numbers"),
        (b"1,5,3\n4,5\n1,1,1", "line 2 has nothing in column 3"),
        (b"1,5,3\n4,x,6\n1,1,1", "line 2 has 'x' in column 2"),
        (b"nan,5,3\n4,5,6", "line 1 has 'nan'"),
        (b"x,5,3\n4,5,6", "line 1 has 'x'"),
        (b"0,1,2\n4,9,4\n1,1,1", "counts up"),
        (b"1,200\t900\n3\t4", "thousands"),
        ("1 2\n3 4".encode("utf-16"), "UTF-8"),
        (b"0 0 0\n0 0 0", "sums to zero"),
        (b"1.200;900\n3;4", "thousands"),
        (b"0,25\n0,5\n0,25", "decimal commas"),
        (b"#DIV/0!,5,3\n4,5,6", "line 1 has '#DIV/0!'"),
        (b"1,,3\n4,,6", "line 1 has nothing in column 2"),
    ],
)
def test_bad_text_names_the_cause(tmp_path, content, cause):
    (tmp_path / "k.txt").write_bytes(content)
    with pytest.raises(ValueError, match=f"k.txt.*{cause}"):
        psf.load(tmp_path / "k.txt")


@pytest.mark.parametrize("name", [name for name in SAVERS if name not in ("k.txt", "k.fits")])
def test_cut_files_are_named(tmp_path, name):
    path = tmp_path / name
    SAVERS[name](path, KERNEL)
    path.write_bytes(path.read_bytes()[:-11])
    with pytest.raises(ValueError, match=name):
        psf.load(path)


def test_a_psf_drawn_on_white_is_refused(tmp_path):
    Image.fromarray(255 - 8 * np.pad(KERNEL, 3)).save(tmp_path / "k.png")
    with pytest.raises(ValueError, match="invert"):
        psf.load(tmp_path / "k.png")


def test_pickles_are_not_loaded(tmp_path):
    np.save(tmp_path / "k.npy", np.array([[{}]]), allow_pickle=True)
    with pytest.raises(ValueError, match="objects"):
        psf.load(tmp_path / "k.npy")


def test_one_of_several_matrices_is_chosen_not_guessed(data):
    path = data / "kernels" / "Levin09.mat"
    with pytest.raises(ValueError, match=r"8 matrices.*kernels\{1\}"):
        psf.load(path)
    for choice in ("4", "kernels{4}"):
        assert np.allclose(psf.load(f"{path}:{choice}"), np.loadtxt(data / "kernels" / "levin4.txt"), atol=1e-7)
