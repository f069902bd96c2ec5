//! Writes IVFFlat files with FAISS itself.

use std::path::Path;

use faiss::{FlatIndex, Idx, Index, MetricType, index::ivf_flat::IVFFlatIndex};
use hearth_formats::faiss::{Shape, Writer};
use hearth_types::{Error, Metric, Result};

struct IvfFlat {
    index: IVFFlatIndex,
    metric: Metric,
}

fn failed(error: faiss::error::Error) -> Error {
    Error::unavailable(format_args!("FAISS failed: {error}"))
}

/// FAISS has no cosine metric, and uses the product of unit vectors. Their centroids are still compared by distance.
pub fn new_writer(Shape { dim, metric, centroids, nprobe }: Shape) -> Result<Box<dyn Writer>> {
    let product_if = |is_product| if is_product { MetricType::InnerProduct } else { MetricType::L2 };
    let mut quantizer = FlatIndex::new(dim as u32, product_if(metric == Metric::InnerProduct)).map_err(failed)?;
    quantizer.add(&centroids).map_err(failed)?;
    let nlist = (centroids.len() / dim) as u32;
    let mut index =
        IVFFlatIndex::new(quantizer, dim as u32, nlist, product_if(metric != Metric::L2)).map_err(failed)?;
    index.set_nprobe(nprobe as u32);
    Ok(Box::new(IvfFlat { index, metric }))
}

impl Writer for IvfFlat {
    fn add(&mut self, ids: &[i64], mut vectors: Vec<f32>) -> Result<()> {
        let dim = self.index.d() as usize;
        // FAISS would read past the end.
        if vectors.len() != ids.len() * dim {
            return Err(Error::conflict("the table's vectors changed their dimension during the export"));
        }
        for vector in vectors.chunks_mut(dim).filter(|_| self.metric == Metric::Cosine) {
            let length =
                vector.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt().max(f64::MIN_POSITIVE);
            vector.iter_mut().for_each(|value| *value = (f64::from(*value) / length) as f32);
        }
        self.index.add_with_ids(&vectors, &ids.iter().map(|&id| Idx::from(id)).collect::<Vec<_>>()).map_err(failed)
    }

    fn write(&self, path: &Path) -> Result<()> {
        faiss::write_index(&self.index, path.to_string_lossy()).map_err(failed)
    }
}
