"""Every hand-set number of the teacher, each with its reason."""

# The graph.

# The most images that the teacher is fitted to, or so many for each class. It labels any others.
FITTED_IMAGES, FITTED_PER_CLASS = 5000, 32
# Centred features this close are duplicates: a still scene, or a file saved twice.
COPY_COSINE = 0.98
# More neighbours reach into other classes, and fewer break a cluster into pieces.
NEIGHBOURS = 10
# The guide's share in a cosine. The model's own features would mostly repeat its mistakes.
GUIDE_SHARE = 0.75
# Propagation takes this many steps among near neighbours, where its start counts as one of them.
STEPS = 5
# Over whole clusters it takes this many times as many, and its start counts as many times less.
BREADTH = 6

# Without labels.

# A class that is predicted often may be common, or the shift may favour it. This part of its
# logarithmic share is put down to the shift.
BIAS = 0.75
# Where the model gives one class this share of the images, nothing shows if that is bias.
DOMINANT_SHARE = 2 / 3
# The power of what similar images say, beside the model's opinion of one image.
CONTEXT = 2
# Rounds of refitting. Further ones drift from the model's classes to the clusters.
ROUNDS = 3
# Nats for a unit of cosine to a centroid: the temperature of 0.05 usual for cosine classifiers.
CONCENTRATION = 20.0
# Clusters get half of the weight if their borders cut this share of the edges that chance would.
CUT_EDGES = 0.08
# The power that turns a soft choice into a nearly hard one.
SHARPNESS = 4
# Neighbours err together, so a consensus is wrong about this many times as often as it expects.
OVERCONFIDENCE = 2
# Names are used if the images vary this many times as far along them as along any direction.
TELLING_NAMES = 1.5
# Copies that move this much of the classes' shares leave those too uncertain to be corrected.
SHARES_IN_DOUBT = 0.2
# Where a prior overrules more of the model's labels than this, only labels can say which is right.
MOST_OVERRULED = 0.3
# A fall in agreement that sampling explains no longer: about the standard error of 400 images.
MARGIN = 0.05

# With labels.

# The share of labels that people get wrong, and so a label's variance beside the kernel's 1.
LABEL_NOISE = 0.05
# A label is doubted if another class leads it by this. Many right ones trail a little.
CONTRADICTED = 0.25
# The variance of an offset for each class, through which labels correct the classes' shares.
OFFSET_VARIANCE = 0.1
# A mistake counts by this power of its class's rarity. At 0 only accuracy would matter, and rare
# classes would be given up. At 1 only balanced accuracy would, at the price of many false alarms.
REBALANCING = 0.6
# A class's share counts as this much larger, so that an absent one gets no great weight.
LEAST_SHARE = 0.01
# Labels are one-sided if their mean feature lies this many times as far out as a random sample's.
ONE_SIDED = 2.0
# So many labels are spread over the images, before the answers steer the next question.
FIRST_LABELS = 8
# So many labels show whether they follow the images at all. Fewer get the benefit of the doubt.
FEWEST_LABELS = 30

# Images of no class.

# A class lies where this part of its images does, the surest. Most of the rest may have no class.
SURE_SHARE = 0.25
# An outlier's cosine to the nearest class is this many robust deviations under the usual one (Leys,
# Ley, Klein, Bernard and Licata, 2013). It also lacks this part of it, since classes may be tight.
OOD_DEVIATIONS, OOD_SHORTFALL = 2.5, 1 / 3
# In nats from a typical image to the limit, so that a typical one scores a quarter of a percent.
OOD_SLOPE = 6.0
# Clusters that the model mislabels are flagged too, and only the teacher can repair those. So no
# image is set aside until this share of them is nearly certain to have no class.
MANY_OOD, CERTAIN_OOD = 0.1, 0.99

# The decision.

# With fewer distinct images, a class share is known to no better than 14 points either way.
FEWEST_IMAGES = 50
# Training costs about this much accuracy on new images, even where its labels are no worse.
LEAST_GAIN = 0.02
# A student keeps all of its training if the teacher changes this share of the labels.
LARGE_CHANGE = 0.25
# A model that gains this much is returned even though it finds less of some class.
LARGE_GAIN = 0.15
# The usual level of a test.
SIGNIFICANCE = 0.05
