"""The GAN's networks for each kind of data. `models.gan` holds the objective that they share."""
