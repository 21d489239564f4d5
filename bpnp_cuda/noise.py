

def estimate_noise(y, psf):
    d = y.diff(2, 2).diff(2, 3).flatten(1) if min(y.shape[2:]) > 2 else y.flatten(1) * 0
    return d.abs().median(1).values / 6 / 0.6745
