"""Every hand-set number of `auto`, and of the verdict on a classifier, each with its reason.

κ is agreement beyond chance: 0 for unrelated labels, 1 for equal ones. docs/results.md says how
the bars on the evidence fare on a data set that they were not chosen on.
"""

# The evidence, which decides how far `auto` goes and whether any method can be called better.

# Below this many distinct images, a share is known to no better than 14 points either way.
FEWEST_IMAGES = 50
# Centred features this close are one picture: a still scene, or a file saved twice.
COPY_COSINE = 0.98
# Where one class has this share, groups are that class's varieties, and κ says nothing.
DOMINANT_SHARE = 0.85
# The model's answers must follow the groups more than they do not, or the groups are no classes.
RELEVANT_KAPPA = 0.5
# Classes are groups with gaps between them if they cut a twentieth of the links that chance would.
SEPARATED_KAPPA = 0.95
# The usual bar for two raters to count as interchangeable (Landis and Koch, 1977).
STABLE_KAPPA = 0.8
# Gaps show among all neighbours too, though less sharply than along the links of mutual ones.
COHESIVE_KAPPA = (STABLE_KAPPA + SEPARATED_KAPPA) / 2
# A model that gives its typical answer little better than even odds has less to lose, so less is
# asked of the consensus. One that gives it worse than even odds, by as much, is guessing.
UNSURE_CONFIDENCE = 0.6
GUESSING_CONFIDENCE = 1 - UNSURE_CONFIDENCE
# The usual fifth serves for a trial: of the adapted model on held-out images, and of the guide.
SAMPLED_ONE_IN = 5
# In standard deviations: the usual bound for two groups to count as alike.
NEGLIGIBLE_SHIFT = 0.1
# The least fall in κ among look-alikes that shows harm: the two points that a run may lose.
LEAST_LOSS = 0.02
# A firm consensus errs on about 8% of the images, and each error can turn a loss into a gain.
LEAST_GAIN = 0.15

# The consensus.

# More neighbours reach into other classes, and fewer leave a group in pieces.
MOST_NEIGHBOURS = 10
# Spreading and EM have all but settled after this many steps.
STEPS = 10
# An image's own opinion counts for this many neighbours. Smoothing, which must be safe, overrules
# it only where most of them disagree. A reading expects it to be wrong more often.
SMOOTHING_WEIGHT = 3.0
READING_WEIGHT = 0.5
# A broad reading spreads this much further, and holds this much more firmly against centroids.
BREADTH = 3
# Nats for a unit of cosine to a centroid: the temperature of 0.05 usual for cosine classifiers.
CONCENTRATION = 20.0
# Centroids of few images are noisy, so there a model that is mostly borne out keeps its sure
# answers, by up to this many nats.
MOST_SOURCE_WEIGHT = 16.0
# The centroid of this many images speaks for itself, so no more source images of a class are read.
LARGE_CLASS = 100
# Where classes are large, and none has under this part of an even share, the model's answers count
# for this part of their weight: what they then add is mostly the model's own confusions.
FADING = 1 / 3
# The model's answers come from its own features and flatter them, so a tie goes to the guide at
# these odds. At the reverse odds, the guide no longer repays its cost and is dropped.
GUIDE_ODDS = 3.0
# Raises a ratio of evidence to near a choice: between two views, and for EM's first labels.
SHARPNESS = 4
# The sampling error of 400 images: labellings or votes this close are level, and a group this small
# is left out of the model's vote on names.
TIE_MARGIN = 0.05

# Limits on work.

# Images labelled together, which keeps time linear. With many classes, the second number for each.
BLOCK = 5000
BLOCK_PER_CLASS = 32
# Random splits into halves, whose agreements are averaged.
SPLITS = 3
