"""Every hand-set number of `auto`, and of the verdict on a classifier, each with its reason.

κ is Cohen's kappa, the agreement beyond chance: 0 for unrelated labels, 1 for equal ones.
docs/evidence/results.md tests the thresholds on data sets that they were not chosen on.
"""

# The evidence, which decides how far `auto` adapts and whether any method can be called better.

# With fewer distinct images, a class share is known to no better than 14 points either way.
FEWEST_IMAGES = 50
# Centred features this close are duplicates: a still scene, or a file saved twice.
COPY_COSINE = 0.98
# If one class has this share, the clusters are varieties of that class, and κ means nothing.
DOMINANT_SHARE = 0.85
# The model's predictions must mostly follow the clusters, or the clusters are not the classes.
RELEVANT_KAPPA = 0.5
# Classes count as separate if they cut a twentieth of the graph's edges that chance would cut.
SEPARATED_KAPPA = 0.95
# The usual threshold for two raters to count as interchangeable (Landis and Koch, 1977).
STABLE_KAPPA = 0.8
# Separation also shows among all nearest neighbours, but less sharply than among mutual ones.
COHESIVE_KAPPA = (STABLE_KAPPA + SEPARATED_KAPPA) / 2
# A model whose mean confidence is little above a half has less to lose, so the consensus needs less
# evidence. One whose confidence is as far below a half is guessing.
UNSURE_CONFIDENCE = 0.6
GUESSING_CONFIDENCE = 1 - UNSURE_CONFIDENCE
# The usual fifth of the images tests the adapted model, and tests whether the guide helps.
SAMPLED_ONE_IN = 5
# In standard deviations: the usual bound for two groups to count as alike.
NEGLIGIBLE_SHIFT = 0.1
# The least fall in κ among nearest neighbours that shows harm: the two points that a run may lose.
LEAST_LOSS = 0.02
# Even with strong evidence about 8% of the consensus is wrong, and each error can make a loss look
# like a gain.
LEAST_GAIN = 0.15

# The consensus.

# More neighbours reach into other classes, and fewer break a cluster into pieces.
MOST_NEIGHBOURS = 10
# Label propagation and EM have nearly converged after this many steps.
STEPS = 10
# An image's own probabilities count as this many neighbours. Smoothing must be safe, so it changes
# a label only where most neighbours disagree. The consensus expects the model to err more often.
SMOOTHING_WEIGHT = 3.0
PROPAGATION_WEIGHT = 0.5
# A broad variant propagates this much further, and weighs this much more against the centroids.
BREADTH = 3
# Nats for a unit of cosine to a centroid: the temperature of 0.05 usual for cosine classifiers.
CONCENTRATION = 20.0
# Centroids of few images are noisy. There, a model that mostly agrees with the consensus keeps its
# confident predictions, by up to this many nats.
MOST_SOURCE_WEIGHT = 16.0
# The centroid of this many images is reliable, so no more source images of a class are read.
LARGE_CLASS = 100
# If classes are large, and none has under this part of an even share, the model's probabilities
# are raised to this power: at full weight they would mostly add the model's own confusions.
FADING = 1 / 3
# The model's predictions come from its own features and so favour them. A tie therefore goes to
# the guide at these odds. At the reverse odds, the guide is not worth its time and is dropped.
GUIDE_ODDS = 3.0
# Names are used if the images vary over twice as much along them as along arbitrary directions.
TELLING_NAMES = 1.5
# The power that sharpens a soft choice: between the two sets of features, and EM's first labels.
SHARPNESS = 4
# The sampling error of 400 images. Scores or votes this close count as tied, and the model has no
# veto on a cluster with less than this share of the images.
TIE_MARGIN = 0.05

# Strangers.

# A suspect is an outlier by the usual robust rule (Leys, Ley, Klein, Bernard and Licata, 2013).
STRANGER_DEVIATIONS = 2.5
# Its cosine to the nearest class also lacks this part of the usual one. Where classes are tight,
# the first rule alone would suspect every unusual member.
STRANGER_SHORTFALL = 1 / 3
# Each round makes the centroids again, without the last round's suspects.
STRANGER_ROUNDS = 3
# In nats from a typical image to the limit, so that a typical one scores a quarter of a percent.
STRANGER_SLOPE = 6.0
# Targets without strangers have suspects too: clusters that the model mislabels, which only the
# consensus can repair. So none is set aside until this share of the images is this far out.
MANY_STRANGERS, CERTAIN_STRANGER = 0.1, 0.99
# Typical images that stand in for the labels of a class that has none.
ANCHORS = 3
# The groups of suspects that a report shows, and that a sheet asks about.
MOST_GROUPS = 6

# Spreading the user's labels.

# The chance that a random walk on the neighbour graph takes another step: it takes 20 on average.
DIFFUSION = 0.95
# The variance of a label, beside the kernel's 1. It is small, since most labels are right.
LABEL_NOISE = 0.03
# The same when choosing images, where it also stands for all that the kernel cannot explain.
CHOICE_NOISE = 0.1
# When choosing, an image of which the pseudo-labels are sure counts this much, beside a doubt of 1.
SURE_IMPORTANCE = 0.3
# The share of labels that people are expected to get wrong.
WRONG_LABELS = 0.1
# The variance added to a label that is as likely wrong as right.
DOUBT_NOISE = 0.3
# In nats: how much likelier it is beforehand that the label-free result is right than useless.
TRUST_WITHOUT_LABELS = 1.5
# Labelled images are one-sided if the mean of their centred unit features has this squared length,
# in units of what a random sample would give, and at least TIE_MARGIN.
ONE_SIDED = 4.0
# More labels than this, all of one class, are a mistake or a target that would erase the others.
MOST_LABELS_OF_ONE_CLASS = 9
# This many labels, in classes of three or more, show whether they agree with each other at all.
FEWEST_LABELS_TO_DOUBT = 30
# Nine in ten shuffled sheets of 50 labels predict each other with a smaller κ than this.
RANDOM_KAPPA = 0.1
# In standard deviations, for a one-tailed test: a gain is then chance in one run of twenty.
LABELLED_GAIN_DEVIATIONS = 1.645

# Limits on work.

# Images labelled together, which keeps time linear. With many classes, the second number for each.
BLOCK = 5000
BLOCK_PER_CLASS = 32
# The most images that a guide sees. The adapted model labels the others.
GUIDED_IMAGES = 8000
# Images in one kernel matrix, beside the labelled ones.
KERNEL_BLOCK = 2000
# Random splits into halves, whose agreements are averaged.
SPLITS = 3
