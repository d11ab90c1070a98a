"""MoQT: FEFE, the pixel decoder, the MoQ head and the detector that joins them."""
