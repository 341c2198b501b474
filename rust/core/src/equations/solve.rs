//! Dense linear algebra on the small matrices of moment equations.

use nalgebra::{DMatrix, DMatrixView, Schur};

/// A Jacobian is singular if a pivot is below this. The equations are standardised first, so the
/// tolerance does not depend on the scale of the data.
pub(crate) const SINGULAR_TOLERANCE: f64 = 1e-10;

/// The dimensions of a system of equations.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct EquationShape {
    pub parameter_count: usize,
    pub relevant_count: usize,
    pub outcome_count: usize,
    /// Whether the last entry of J is 1 in every row, so that its sum is the weight.
    pub has_intercept: bool,
}

/// The solution of Jθ = A.
pub(crate) struct Solution {
    /// θ, by outcome and then by parameter.
    pub theta: Vec<f64>,
    /// J⁻¹, in row-major order.
    pub inverse: Vec<f64>,
}

impl EquationShape {
    /// The number of estimates in a prediction.
    pub fn output_count(self) -> usize {
        self.relevant_count * self.outcome_count
    }

    /// The number of entries in [J | A].
    pub fn moment_count(self) -> usize {
        self.parameter_count * (self.parameter_count + self.outcome_count)
    }

    /// The length of a leaf's vector: the moments, followed by the weight unless J contains it.
    pub fn leaf_width(self) -> usize {
        self.moment_count() + usize::from(!self.has_intercept)
    }

    /// The position of the weight in a leaf's vector.
    pub fn weight_index(self) -> usize {
        if self.has_intercept {
            self.parameter_count * self.parameter_count - 1
        } else {
            self.moment_count()
        }
    }

    /// Solves `moments` that are a sum over rows of total `weight`. Returns `None` if J is
    /// singular.
    pub fn solve(self, moments: &[f64], weight: f64) -> Option<Solution> {
        let d = self.parameter_count;
        let (jacobian, alpha) = moments[..self.moment_count()].split_at(d * d);
        let inverse = invert_if_regular(DMatrix::from_column_slice(d, d, jacobian), weight)?;
        let theta = &inverse * DMatrixView::from_slice(alpha, d, self.outcome_count);
        Some(Solution { theta: theta.data.into(), inverse: inverse.transpose().data.into() })
    }

    /// Returns the block of J⁻¹ for the relevant parameters. It is the inverse of the Schur
    /// complement, which is J with the nuisance parameters partialled out.
    fn compute_relevant_inverse(self, jacobian: impl Fn(usize) -> f64) -> Option<DMatrix<f64>> {
        let d = self.parameter_count;
        let inverse =
            invert_if_regular(DMatrix::from_iterator(d, d, (0..d * d).map(jacobian)), 1.0)?;
        Some(inverse.resize(self.relevant_count, self.relevant_count, 0.0))
    }
}

fn invert_if_regular(matrix: DMatrix<f64>, scale: f64) -> Option<DMatrix<f64>> {
    let factors = matrix.full_piv_lu();
    let is_regular = factors
        .lu_internal()
        .diagonal()
        .iter()
        .all(|pivot| pivot.abs() > SINGULAR_TOLERANCE * scale);
    is_regular.then(|| factors.try_inverse())?
}

/// The `min_eigenvalue` constraint: a lower bound on the magnitudes of the eigenvalues of a child's
/// V relative to the root's V, where V is J with the nuisance parameters partialled out.
#[derive(Clone)]
pub(crate) struct EigenvalueFloor {
    shape: EquationShape,
    /// The root's V times `min_eigenvalue`. It is `None` if V is singular, and then every child
    /// fails.
    scaled_root: Option<DMatrix<f64>>,
}

impl EigenvalueFloor {
    pub fn new(shape: EquationShape, root: &[f64], min_eigenvalue: f64) -> Self {
        let root =
            shape.compute_relevant_inverse(|index| root[index]).and_then(DMatrix::try_inverse);
        Self { shape, scaled_root: root.map(|root| root * min_eigenvalue) }
    }

    /// Whether a child satisfies the constraint. `jacobian(index)` returns an entry of its mean J.
    pub fn is_satisfied(&self, jacobian: impl Fn(usize) -> f64) -> bool {
        const MAX_ITERATIONS: usize = 1000;
        let Some(scaled_root) = &self.scaled_root else { return false };
        match (self.shape.relevant_count, self.shape.parameter_count) {
            (1, 1) => jacobian(0).abs() >= scaled_root[0].abs(),
            (1, 2) => {
                (jacobian(0) - jacobian(1) * jacobian(2) / jacobian(3)).abs()
                    >= scaled_root[0].abs()
            }
            _ => (self.shape.compute_relevant_inverse(jacobian))
                .and_then(|inverse| {
                    Schur::try_new(inverse * scaled_root, f64::EPSILON, MAX_ITERATIONS)
                })
                .is_some_and(|schur| {
                    schur
                        .complex_eigenvalues()
                        .iter()
                        .all(|eigenvalue| eigenvalue.norm_sqr() <= 1.0)
                }),
        }
    }
}
