//! A BERT model, run on the CPU.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Error, ensure};
use candle_core::{Device, Tensor};
use candle_transformers::models::bert::{BertModel, Config, DTYPE};
use sha2::{Digest, Sha256};
use tokenizers::{EncodeOptions, Tokenizer, TruncationParams};
use tokio::sync::Semaphore;

use crate::retrieval::terms::Side;
use crate::value::Json;

/// The work grows with the square of this, and small models are trained on no more.
const MOST_TOKENS: usize = 256;

pub struct Model {
    /// Of its files.
    pub digest: String,
    bert: BertModel,
    tokenizer: Tokenizer,
    encoding: EncodeOptions,
    /// The text's vector is that of its first token, and not the mean of all.
    takes_first_token: bool,
    /// One at a time of each, so that queries never wait behind documents and neither takes every thread.
    queries: Semaphore,
    texts: Semaphore,
}

impl Model {
    pub async fn load(folder: PathBuf) -> anyhow::Result<Self> {
        tokio::task::spawn_blocking(move || Self::read(&folder)).await?
    }

    fn read(folder: &Path) -> anyhow::Result<Self> {
        let read = |file| {
            std::fs::read(folder.join(file)).with_context(|| format!("cannot read {}", folder.join(file).display()))
        };
        let described: Json = serde_json::from_slice(&read("config.json")?)?;
        ensure!(
            described["model_type"] == "bert",
            "only BERT models run here, and this one is {}",
            described["model_type"]
        );
        let (config, weights): (Config, _) = (serde_json::from_value(described)?, read("model.safetensors")?);
        let (words, pooling) = (read("tokenizer.json")?, read(super::hub::POOLING).unwrap_or_default());
        let digest =
            hex::encode(Sha256::new().chain_update(&weights).chain_update(&words).chain_update(&pooling).finalize());
        let bert =
            BertModel::load(candle_nn::VarBuilder::from_buffered_safetensors(weights, DTYPE, &Device::Cpu)?, &config)?;
        let tokenizer = tokenizers::from_bytes(words).map_err(Error::from_boxed)?;
        let cut = TruncationParams::new(MOST_TOKENS.min(config.max_position_embeddings));
        let encoding = EncodeOptions::default().without_padding().with_truncation(cut);
        let pooling: Json = serde_json::from_slice(&pooling).unwrap_or_default();
        let takes_first_token = pooling["pooling_mode_cls_token"] == true;
        Ok(Self {
            digest,
            bert,
            tokenizer,
            encoding,
            takes_first_token,
            queries: Semaphore::new(1),
            texts: Semaphore::new(1),
        })
    }

    pub async fn embed(self: &Arc<Self>, side: Side, texts: Vec<String>) -> anyhow::Result<Vec<Vec<f32>>> {
        let mut vectors = Vec::new();
        for text in texts {
            let (_turn, model) =
                (if side == Side::Query { &self.queries } else { &self.texts }.acquire().await?, self.clone());
            vectors.push(tokio::task::spawn_blocking(move || model.embed_one(&text)).await??);
        }
        Ok(vectors)
    }

    fn embed_one(&self, text: &str) -> anyhow::Result<Vec<f32>> {
        let encoded = self.tokenizer.encode(text, &self.encoding).wait().map_err(Error::from_boxed)?;
        let tokens = Tensor::new(encoded[0].ids(), &Device::Cpu)?.unsqueeze(0)?;
        let each = self.bert.forward(&tokens, &tokens.zeros_like()?, None)?.squeeze(0)?;
        Ok(if self.takes_first_token { each.get(0)? } else { each.mean(0)? }.to_vec1()?)
    }
}
