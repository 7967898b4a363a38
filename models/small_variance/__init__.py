"""What Gibbs samplers become as the noise vanishes: DP-means, the hard HDP and BP-means. They give point estimates."""
